"""The vocabulary that every layer shares: spaces, histories, worlds and problems."""
