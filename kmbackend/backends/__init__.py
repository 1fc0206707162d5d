"""The kernels, for each device. `protocol` says what a back end does, and `devices` picks one."""
