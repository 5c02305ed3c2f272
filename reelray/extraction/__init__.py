"""Extract features for a catalog's videos."""
