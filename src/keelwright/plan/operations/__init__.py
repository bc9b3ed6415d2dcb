"""One module for each operation: its request type, its rules and its planner. `planner.OPERATIONS` lists them."""
