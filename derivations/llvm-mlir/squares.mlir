// The sum of the squares below n.
func.func @squares(%n: index) -> index {
  %zero = arith.constant 0 : index
  %sum = affine.for %i = 0 to %n iter_args(%so_far = %zero) -> index {
    %square = arith.muli %i, %i : index
    %more = arith.addi %so_far, %square : index
    affine.yield %more : index
  }
  return %sum : index
}
