"""What model evaluation stands on: data and prior told apart, and one compiled model refitted many times."""
