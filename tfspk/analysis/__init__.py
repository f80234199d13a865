"""Tools for looking into a recipe, a model or a run. None of them changes it."""
