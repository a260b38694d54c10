"""The second judge of `apply` and `verify`: the user's own library opens two datasets, and says where they differ.

The first judge is chunkbench's own comparison. Nothing here may use its rules for translating or joining, since this
judge is there to catch their mistakes. Start reading at `session.py`.
"""
