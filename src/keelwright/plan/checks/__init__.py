"""What can refuse a plan, or make it wait for consent."""
