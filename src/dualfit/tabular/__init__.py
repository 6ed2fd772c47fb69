"""From a table with names, categories, dates and gaps to a model that predicts on such tables."""
