"""The gate lets a host take work only while it is fit. Its rules are in decide.py.

observe -> decide(state, event, observation, policy) -> (state, effects) -> save -> apply
"""
