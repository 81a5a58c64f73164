"""Running the compiled loop: in threads, on executors, from checkpoints and from the program cache."""
