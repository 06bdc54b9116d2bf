"""True tasks as `plan` meets them: stepped under a Problem's rules, and judged by an oracle where there is one."""
