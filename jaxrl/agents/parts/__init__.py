"""The parts that agents are written from. Each is right on one device and on several."""
