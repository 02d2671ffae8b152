"""MEND and MALMEN: editors whose update is predicted from a gradient by a trained hypernetwork."""
