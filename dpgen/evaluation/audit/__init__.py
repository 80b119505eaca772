"""Membership attacks that give a lower bound on the ε that a method really has."""
