"""Telling edited facts from learned ones: features, detectors and their calibration."""
