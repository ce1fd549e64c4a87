"""The approval mode `sandbox`, in which commands run unasked but confined.

The sandbox may make a command fail, and must never make one succeed wrongly. Mounts prevent what they can
(`boundary`, `home`, `hiding`). What they cannot prevent without breaking git is checked when a command ends,
and put right (`protecting`, `history`); the call then fails, and says why.
"""
