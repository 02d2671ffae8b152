"""The tensor library: no HTTP, SQL or Redis. Notebooks start at `factpatch.models.notebook`.

This file imports nothing, so that the gateway can use `factpatch.models.specs` without torch.
"""
