"""Finding each row's tolerance, keeping the work, and having it confirmed."""
