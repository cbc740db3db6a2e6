"""Gymnasium environments that replay recorded events, or follow one key of a running stream.

`history` computes the features once, `periods` splits them by time, and `vector` steps through
them; start reading there. Other packages get these environments from `live.scenario`.
"""
