"""Catalogs, frames, pretrained encoders and the feature store. Nothing here needs Ray."""
