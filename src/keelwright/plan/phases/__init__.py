"""The parts that plans are made of."""
