moat_test(checkpoint moat_checkpoint)
