"""Files: data in, models and predictions out."""
