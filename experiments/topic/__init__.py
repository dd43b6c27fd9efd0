"""Topicalization: whether people and models choose は or が (Fujihara et al.)."""
