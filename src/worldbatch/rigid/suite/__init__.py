"""The built-in tasks on `Task`. Copy one to start your own."""
