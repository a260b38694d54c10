"""The second judge: a dataset's own library opens two datasets, and says where it reads them differently.

Nothing here may use chunkbench's rules for translating or joining, since it is there to catch their mistakes.
"""
