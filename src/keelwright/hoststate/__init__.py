"""What Keelwright keeps on the hosts for itself: the record and the lock."""
