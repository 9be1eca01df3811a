"""The parts that agents are made of."""
