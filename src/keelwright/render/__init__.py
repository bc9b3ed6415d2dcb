"""From the cluster file and the record to the text of every file and object. No I/O."""
