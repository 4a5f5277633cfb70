"""A reference implementation of Go with sets and flood fills.

A board is a tuple of 0 (empty), 1 (Black) and 2 (White).
"""


class ReferenceGo:
    def __init__(self, size):
        self.size = size
        self.boards = [(0,) * size**2]
        self.to_play = 1

    def get_neighbours(self, point):
        row, column = divmod(point, self.size)
        adjacent = (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)
        return [y * self.size + x for y, x in adjacent if 0 <= y < self.size and 0 <= x < self.size]

    def find_chain(self, board, point):
        """Return the stones and the liberties of the chain at `point`."""
        stones, frontier = {point}, [point]
        while frontier:
            for neighbour in self.get_neighbours(frontier.pop()):
                if board[neighbour] == board[point] and neighbour not in stones:
                    stones.add(neighbour)
                    frontier.append(neighbour)
        liberties = {neighbour for stone in stones for neighbour in self.get_neighbours(stone) if not board[neighbour]}
        return stones, liberties

    def compute_next_board(self, action):
        """Return the board after `action`, or None if it is illegal."""
        board = list(self.boards[-1])
        if action == self.size**2:
            return tuple(board)
        if board[action]:
            return None
        board[action] = self.to_play
        for neighbour in self.get_neighbours(action):
            if board[neighbour] == 3 - self.to_play:
                stones, liberties = self.find_chain(board, neighbour)
                if not liberties:
                    for stone in stones:
                        board[stone] = 0
        return tuple(board) if self.find_chain(board, action)[1] and tuple(board) not in self.boards else None

    def compute_legal_mask(self):
        return [self.compute_next_board(action) is not None for action in range(self.size**2 + 1)]

    def play_action(self, action):
        self.boards.append(self.compute_next_board(action))
        self.to_play = 3 - self.to_play
