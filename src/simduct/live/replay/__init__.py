"""Gymnasium environments, which replay history or follow one key of a stream."""
