"""The sensors. Their stages write `readings`, which `motion.report_readings` makes `sensordata`."""
