"""The stages of CTRBoost that follow its first model: crosses and counts, then boosted trees."""
