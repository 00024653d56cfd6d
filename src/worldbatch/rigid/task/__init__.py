"""What a task on a MuJoCo model needs, whatever the model is."""
