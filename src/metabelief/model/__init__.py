"""Networks, the beliefs that they give, and the folder that stores one."""
