"""The witness, which measures what clients see during a change, and the drill, which injects faults."""
