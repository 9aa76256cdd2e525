"""Exports torchvision's Faster, Mask and Keypoint R-CNN whole."""
