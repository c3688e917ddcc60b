target_sources(shoal_worker PRIVATE absent.cc)
