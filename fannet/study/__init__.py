"""Setting a question up: the options, the model, the table and the noise."""
