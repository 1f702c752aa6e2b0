! Interprets a register machine that counts the Collatz steps of every number up to its argument.
module machine
  implicit none
  enum, bind(c)
    enumerator :: halt, set, copy, add, add_constant, times, halve, jump, jump_if_one, jump_if_odd, jump_if_above
  end enum
contains
  subroutine run(code, registers)
    integer, intent(in) :: code(:, :)
    integer(8), intent(inout) :: registers(:)
    integer :: at, a, b, c
    at = 0
    do
      at = at + 1
      a = code(2, at)
      b = code(3, at)
      c = code(4, at)
      select case (code(1, at))
      case (halt)
        return
      case (set)
        registers(a) = b
      case (copy)
        registers(a) = registers(b)
      case (add)
        registers(a) = registers(a) + registers(b)
      case (add_constant)
        registers(a) = registers(a) + b
      case (times)
        registers(a) = registers(a) * b
      case (halve)
        registers(a) = registers(a) / 2
      case (jump)
        at = c - 1
      case (jump_if_one)
        if (registers(a) == 1) at = c - 1
      case (jump_if_odd)
        if (btest(registers(a), 0)) at = c - 1
      case (jump_if_above)
        if (registers(a) > registers(b)) at = c - 1
      case default
        error stop "unknown instruction"
      end select
    end do
  end subroutine
end module

program collatz
  use machine
  implicit none
  integer, parameter :: limit = 1, start = 2, now = 3, steps = 4
  integer, parameter :: code(4, 13) = reshape([ &
    add_constant, start, 1, 0, &
    jump_if_above, start, limit, 13, &
    copy, now, start, 0, &
    jump_if_one, now, 0, 1, &
    add_constant, steps, 1, 0, &
    jump_if_odd, now, 0, 9, &
    halve, now, 0, 0, &
    jump, 0, 0, 4, &
    times, now, 3, 0, &
    add_constant, now, 1, 0, &
    add_constant, steps, 1, 0, &
    jump, 0, 0, 7, &
    halt, 0, 0, 0], [4, 13])
  integer(8) :: registers(4) = 0
  character(20) :: argument

  call get_command_argument(1, argument)
  read (argument, *) registers(limit)
  call run(code, registers)
  print '(i0)', registers(steps)
end program
