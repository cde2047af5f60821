"""Learned subspaces: distributed alignment search (Geiger et al.), against a program's answers.

It is linear, since with freer maps even untrained models align (Sutter et al.). It patches the
whole site too, since a subspace can act by a path that the model never uses (Makelov et al.).
"""
