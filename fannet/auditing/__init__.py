"""The audit: does one class or patient group break sooner than another?"""
