"""Where candidates come from: a model, examples, an outside agent, or a function."""
