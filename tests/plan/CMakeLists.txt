moat_test(plan moat_plan)
