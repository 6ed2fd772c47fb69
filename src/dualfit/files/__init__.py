"""Tables, LIBSVM's data and models, and the model file."""
