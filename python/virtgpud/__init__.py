"""Test graphical programs in a guest of virtgpud. With pytest, ask for the `guest` fixture."""

from .guest import Error, Guest, Point, Region, ScreenMismatch, Target

__all__ = ["Error", "Guest", "Point", "Region", "ScreenMismatch", "Target"]
