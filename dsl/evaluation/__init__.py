"""Ways to evaluate and compare models. Each public name is reached through `dsl`."""
