"""What turns a model's scores into decisions: its one format, its fitting, and where it is kept."""
