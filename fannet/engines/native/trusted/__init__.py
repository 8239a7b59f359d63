"""All of the native engine that a proof rests on. A fault in any file here can give a wrong "safe".

It takes only proposals from `heuristics`: multipliers, cuts, places to split, and points.
"""
