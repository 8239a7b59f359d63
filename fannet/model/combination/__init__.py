"""Models that mix networks, trees and piecewise functions."""
