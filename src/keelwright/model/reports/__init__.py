"""What commands return, and what they tell while they work."""
