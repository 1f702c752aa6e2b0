! Counts the tokens of a made-up program text, and sums its numbers.
module scanner
  implicit none
  type :: totals
    integer(8) :: words = 0, numbers = 0, marks = 0, total = 0
  end type
contains
  subroutine take(letter, state, value, seen)
    character, intent(in) :: letter
    integer, intent(inout) :: state
    integer(8), intent(inout) :: value
    type(totals), intent(inout) :: seen
    integer, parameter :: between = 0, in_word = 1, in_number = 2
    if (letter >= "0" .and. letter <= "9") then
      if (state == between) state = in_number
      if (state == in_number) value = value * 10 + (iachar(letter) - iachar("0"))
      if (value > 10_8**15) write (*, *) "a number is too long, after", seen%words, "words and", seen%numbers, "numbers"
    else if (letter >= "a" .and. letter <= "z") then
      if (state == in_number) write (*, *) "a letter follows", value, "after", seen%words, "words and", seen%numbers, "numbers"
      state = in_word
    else
      if (state == in_word) seen%words = seen%words + 1
      if (state == in_number) seen%numbers = seen%numbers + 1
      if (letter /= " ") seen%marks = seen%marks + 1
      seen%total = seen%total + value
      state = between
      value = 0
    end if
  end subroutine
end module

program tokens
  use scanner
  implicit none
  character(*), parameter :: line = "distance = velocity * 3600 + offset2 - 17 ; "
  character(:), allocatable :: text
  character(20) :: argument
  type(totals) :: seen
  integer :: rounds, round, at, state = 0
  integer(8) :: value = 0

  call get_command_argument(1, argument)
  read (argument, *) rounds
  text = repeat(line, 100)
  do round = 1, rounds
    do at = 1, len(text)
      call take(text(at:at), state, value, seen)
    end do
  end do
  print '(4(i0, 1x))', seen
end program
