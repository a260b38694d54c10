"""Holds the binary to what its first release promised. `fixtures/release-1/README.md` has the rules.

It is a package, with helpers of its own, so that no change to the other tests can weaken it.
"""
