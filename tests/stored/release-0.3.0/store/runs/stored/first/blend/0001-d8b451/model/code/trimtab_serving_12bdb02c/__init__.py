"""The encoder and the served model. A copy ships inside each model, so imports here are relative."""
