"""What clients see while a cluster changes: traffic, its recorded history, and the judgement of that."""
